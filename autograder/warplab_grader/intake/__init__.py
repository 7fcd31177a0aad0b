"""From a download to the notebook that is graded. All that is read here is untrusted."""
