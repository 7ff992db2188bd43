"""Stated limits on input, well above real use."""

MAX_FIELD_BYTES = 4096  # a task, worker, label, question, page, id or project
MAX_RECORD_BYTES = 16 * 2**20  # one row, line or message, with its unused fields
MAX_NESTING = 64
MAX_COLUMNS = 20_000  # of one table
MAX_SHEET_CELLS = 50_000_000  # of one Excel sheet, empty ones included
MAX_CLASSES = 100_000  # per project
MAX_QUESTIONS = 10_000  # per project
