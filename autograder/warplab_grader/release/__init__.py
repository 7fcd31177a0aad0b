"""What students are given: notebooks without their solutions, and warplab itself."""
