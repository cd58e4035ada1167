/* The shared MLIR must see the same type identities as this library does. */
{
  global: tarry_*; _ZZN4mlir*resolveTypeID*; _ZGVZN4mlir*resolveTypeID*;
  local: *;
};
