"""Every constant of the worker model and the verdicts, with its reason.

Those marked (tuned) were chosen on public sets; `benchmarks/leave_out.py` scores that choice with
whole studies left out. The others follow from what they mean.
"""

import numpy as np

# Skill: the chance of knowing the class. A worker who does not know it guesses.

# A posterior over these levels can be a crowd of spammers and experts, which no bell curve can.
SKILL_LEVELS = np.array([0, 0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 0.96], np.float32)
# Imagined workers, spread evenly over the levels, so that a small panel rules none out (tuned).
SKILL_PRIOR_WORKERS = 40.0
# Items' worth of belief that a class is as common in truth as among the answers.
PREVALENCE_PRIOR = 10.0
# With fewer checked answers, a worker's agreement on a task would mostly vouch for itself.
SHORTEST_RECORD = 3

# Confusion tables.

# A table's size is the square of its classes. Rarer classes are decided by skill alone.
TABLE_CLASSES = 16
# A label below this share of a question's answers may be a typo, and gets no column.
TABLE_CLASS_SHARE = 0.002
# Answers' worth of belief that each row of a table follows from the worker's skill. The weakest
# suits people (tuned), and the answers pick another where workers have no habits of their own.
TABLE_PRIORS = (4.0, 1000.0)
# Workers who err together do so on some tasks: clear, middling and contested ones are told apart.
SUBTYPES = 3
# Subtypes multiply a table, so most answers must be from workers with so many a cell (tuned).
SUBTYPE_ANSWERS_PER_CELL = 50
# Answers' worth of belief that a subtype is answered as its class, which ties the two (tuned).
SUBTYPE_PRIOR = 4.0

# Both fits stop when a round moves the estimates by less than this, or after so many rounds.
TOLERANCE = 1e-3
MAX_ROUNDS = 20

# Groups.

# Levels of agreement beyond chance at which near copies are looked for. The tightest come first,
# so that two bots are one worker before three good people are compared with them.
COPY_AGREEMENTS = (0.97, 0.88, 0.75)
# Standard errors that set a group apart from chance, among thousands of workers.
GROUP_EVIDENCE = 4.0
# Fewer who answer alike are more likely one person's accounts than a school of thought.
SMALLEST_FACTION = 4

# Confidence.

# From this unevenness of difficulty on, a crowd is taken to err as people do, not as dice do.
# So is one whose unevenness is not known to within twice this.
HUMAN_UNEVENNESS = 0.15
# For such a crowd, n answers are worth n ** (1 - DISCOUNT) independent ones (tuned).
DISCOUNT = 0.6
# Its split vote is this much of the probability: workers differ most where truth is moot (tuned).
VOTE_SHARE = 0.4
# The share of tasks that mislead all of it, and more for the share of its answers guessed (tuned).
MISLED, MISLED_BY_GUESS = 0.02, 0.1
# No run of votes proves a label: the true class may be one that nobody has given yet.
MOST_SURE = 0.9999

# Verdicts. These weigh harm to a worker, and are not fitted to any set.

# No verdict rests on fewer checked answers.
FEWEST_CHECKED = 10
# The prior odds that a worker's answers carry no information, and that they have stopped doing so.
UNINFORMATIVE_ODDS, LAPSE_ODDS = 1 / 6, 0.003
# Of such workers, the share who try. Without times, spam probability stays below the rest.
TRYING_SHARE, TRYING_SHARE_AFTER_LAPSE = 1 / 3, 1 / 4
# The share of diligent workers whose times show nothing, which caps what times can prove.
STEADY_SHARE = 0.1
# The probability that convicts, which is more than a worker can reach without times.
CONVICTS = 0.8
# The probability that any other adverse finding needs.
SURE = 0.9
# The least skill of a reliable worker.
RELIABLE_SKILL = 0.4

# Windows.

# The model is fitted on the most recently changed tasks, up to about this many answers.
SAMPLE_ANSWERS = 300_000
# It is fitted again when the project has grown by this share, or when it has been paid for:
# each window and each new answer earn the fitting of this many answers.
REFIT_GROWTH = 0.15
REFIT_CREDIT_PER_WINDOW, REFIT_CREDIT_PER_ANSWER = 1000, 0.25
