"""The lessons, the workspace that students copy them to, and which exercise a name means."""
