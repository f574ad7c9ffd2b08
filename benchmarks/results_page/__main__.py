from benchmarks.jobs import DOCS
from benchmarks.results_page import redraw

redraw(DOCS)
