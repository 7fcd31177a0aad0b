"""From each compiler to a launch. Only this package touches the compilers' internals."""
