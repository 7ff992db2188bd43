"""The settings of the worker model and the verdicts, each with its reason.

Those marked (tuned) were chosen on public sets; `benchmarks/leave_out.py` scores that choice with
whole studies left out. The others follow from what they mean. Pseudo-counts and margins of error
stand beside their formulas.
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
# Answers' worth of belief that each row of a table follows from the worker's skill. The first
# suits people (tuned), and the answers pick the second where workers all err alike.
TABLE_PRIOR, FIRM_TABLE_PRIOR = 3.0, 1000.0
# Workers who err together do so on some tasks: clear, middling and contested ones are told apart.
SUBTYPES = 3
# Subtypes multiply a table, so two thirds of the answers must come from tables with at least this
# many answers for each cell (tuned).
SUBTYPE_ANSWERS_PER_CELL = 50
# Answers' worth of belief that a subtype is answered as its class, which ties the two (tuned).
SUBTYPE_PRIOR = 4.0

# A table cannot tell a biased worker from one who was dealt one class. It has no say from this
# unevenness of assignment on, and the weighted vote stands (tuned).
UNEVEN_ASSIGNMENT = 0.15
# On public sets the tables' labels keep at least this share of the vote's weight. Below it, they
# have collapsed.
LEAST_SUPPORT = 0.85

# Both fits stop when a round moves the estimates by less than this, or after so many rounds.
TOLERANCE = 1e-3
MAX_ROUNDS = 20

# Groups.

# Levels of agreement beyond chance at which near copies are looked for. The tightest come first,
# so that two bots are one worker before three good people are compared with them.
COPY_AGREEMENTS = (0.97, 0.88, 0.75)
# Standard errors that set a group apart from chance, among thousands of workers.
GROUP_EVIDENCE = 4.0
# How far a group's agreement must exceed what its members' skills explain.
GROUP_EXCESS = 0.3
# Factions are looked for among workers below this share of the usual skill. One keeps its votes if
# it agrees within itself at least this much of what the better workers do.
POOR_SKILL_SHARE, RIVAL_AGREEMENT = 0.8, 0.8
# Beyond this share of the answers, nothing says which side is the crowd, and all votes are plain.
RIVAL_SHARE = 0.25
# Fewer who answer alike are more likely one person's accounts than a school of thought.
SMALLEST_FACTION = 4

# Gold counts as picked by hand if it differs from the rest by so many standard errors, and this.
PICKED_GOLD_ERRORS, PICKED_GOLD_GAP = 3.5, 0.02

# Confidence.

# From this unevenness of difficulty on, a crowd is taken to err as people do, not as dice do.
# The same is assumed where the standard error of the unevenness is twice this.
HUMAN_UNEVENNESS = 0.15
# For such a crowd, the log odds from n answers are divided by (n + 2) ** DISCOUNT (tuned).
DISCOUNT = 0.5
# Its probabilities are mixed with the weighted vote's shares, at this weight (tuned).
VOTE_SHARE = 0.3
# It is all misled on a share of MISLED + MISLED_BY_GUESS × (1 − mean skill) of the tasks (tuned).
MISLED, MISLED_BY_GUESS = 0.02, 0.1
# How far gold can be expected to move the square root of that share.
MISLED_SPREAD = 0.15
# No run of votes proves a label: the true class may be one that nobody has given yet.
MOST_SURE = 0.9999

# Verdicts. These weigh harm to a worker, and are not fitted to any set.

# No verdict rests on fewer checked answers, or skips.
FEWEST_CHECKED = 10
# The prior odds that a worker's answers are guesses, that they have lately become so, that they are
# always one label, and that they are all skips on purpose.
UNINFORMATIVE_ODDS, LAPSE_ODDS, CONSTANT_ODDS, SKIPPER_ODDS = 1 / 6, 0.003, 1 / 30, 0.02
# The share of guessers who try. Without times, a guesser's spam probability stays below the rest.
TRYING_SHARE, TRYING_SHARE_AFTER_LAPSE = 1 / 3, 1 / 4
# The share of diligent workers whose times show nothing, which caps what times can prove.
STEADY_SHARE = 0.1
# The probabilities needed for `reliable`, for `spammer`, and for any other adverse finding.
LIKELY, CONVICTS, SURE = 0.75, 0.8, 0.9
# The least skill of a reliable worker. A weak one is below it, and below this share of the others'.
RELIABLE_SKILL, WEAK_SHARE_OF_PEERS = 0.4, 0.6
# An adverse verdict must quote an accuracy below this, or at least so many rare classes missed.
POOR_ACCURACY, FEWEST_MISSED = 0.75, 5
# A spammer's accuracy is at least this far below that of the skilled others on the same tasks.
SPAMMER_GAP = 0.1
# The others firmly oppose an answer that they give less than this chance. They do so wrongly on
# this share of tasks. Somebody who tries leaves a favourite label on this share of such tasks.
FIRMLY_OPPOSED, OTHERS_FIRMLY_WRONG, NOTICED = 0.2, 0.02, 0.4
# Answers' worth of belief that an honest worker skips as often as the others on the same tasks.
SKIP_RATE_PRIOR = 4.0

# The sample.

# The model is fitted on the most recently changed tasks, up to about this many answers.
SAMPLE_ANSWERS = 300_000
# A project with fewer answers than that, and fewer tasks than this, is all sample.
SAMPLE_TASKS = 100_000
# After that, a window adds at most so many tasks and answers, and as many again of gold.
WINDOW_SAMPLE_TASKS, WINDOW_SAMPLE_ANSWERS = 1500, 4000
# Input without windows has one fit, whose sample grows until nearly every answer's worker has this
# many answers for each class: a table gains next to nothing from more. It stops at the limit.
AMPLE_ANSWERS, LARGEST_SAMPLE = 40, 6_000_000

# The model is fitted again when a young sample has doubled, or has grown by this share and by at
# least so many answers.
REFIT_GROWTH, REFIT_LEAST_ANSWERS = 0.25, 50
# It is also fitted when that has been paid for. Each sampled answer earns the fitting of one, and
# a window's first answers earn more, so that a slow feed does not wait long.
REFIT_BONUS, REFIT_BONUS_ANSWERS = 3, 300

# Workers' rows.

# A row is due each time that a worker's answers double, from this many on.
FIRST_ROW_ANSWERS = 32
# Every row is brought up to date when a project has been quiet for this long, and this often.
QUIET_US, REFRESH_US = 60 * 10**6, 86_400 * 10**6
