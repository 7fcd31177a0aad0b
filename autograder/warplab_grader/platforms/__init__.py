"""Where instructors meet the grader: nbgrader's own commands, Gradescope, Canvas and Moodle."""
