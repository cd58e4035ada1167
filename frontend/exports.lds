{
  global: tarry_*;
  local: *;
};
