"""Fills in a gradebook that an instructor exported from Canvas or Moodle, so that it can be uploaded again."""

from warplab_grader.platforms.lms.sheet import Sheet, read_gradebook
from warplab_grader.platforms.lms.table import BadGradebook

__all__ = ["BadGradebook", "Sheet", "read_gradebook"]
