# Data flows one way: frontend -> ir -> passes -> codegen -> executable -> runtime.
# Each package's visibility enforces its place in that order.
