"""The process that holds MLIR. Nothing else imports these files."""
