"""The exercises, and how an answer is recorded as plans and then judged by replaying them."""
