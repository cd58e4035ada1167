// Kernels for the runtime's tests, compiled both for the CPU and to PTX.

typedef long long int64;

#ifdef __NVPTX__
#define KERNEL(name)                                                 \
  __attribute__((nvptx_kernel)) void name(int64 a, int64 b, int64 c, \
                                          int64 d) {                 \
    name##_task((void*)a, (void*)b, (void*)c, d,                     \
                __nvvm_read_ptx_sreg_ctaid_x());                     \
  }
#else
#define KERNEL(name)                                                           \
  void name(const int64* words, int64 begin, int64 end) {                      \
    for (int64 i = begin; i < end; ++i) {                                      \
      name##_task((void*)words[0], (void*)words[1], (void*)words[2], words[3], \
                  i);                                                          \
    }                                                                          \
  }
#endif

// Adds in place. Only a GPU's kernel has to heed the fault record itself.
static void add_task(int64* values, const int64* amount, const int64* fault,
                     int64 unused, int64 i) {
#ifdef __NVPTX__
  if (fault[0] != 0) return;
#endif
  values[i] += *amount;
}
KERNEL(add)

// Fails check number `index` at a negative value.
static void check_task(const int64* values, void* unused, int64* fault,
                       int64 index, int64 i) {
  if (values[i] >= 0 || fault[0] != 0) return;
  fault[0] = 1;
  fault[1] = index;
  fault[2] = values[i];
}
KERNEL(check)

#ifndef __NVPTX__
double cos(double);
double exp(double);

// Reaches constants, and libm by a call, by the offset table and by a pointer.
double mixed(double x, int which) {
  static const double weights[] = {0.25, 0.5, 4};
  static double (*const functions[])(double) = {cos, exp, cos};
  double (*volatile indirect)(double) = exp;
  return weights[which] * cos(x) + indirect(x) + functions[which](x);
}
#endif
