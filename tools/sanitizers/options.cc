// The sanitizers' settings. They are linked in, so that a test program which is
// run by hand has them too.

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {

// Some tests ask for more memory than there is.
const char* __asan_default_options() { return "allocator_may_return_null=1"; }
const char* __tsan_default_options() { return "allocator_may_return_null=1"; }
const char* __ubsan_default_options() { return "print_stacktrace=1"; }

// A storage that is released after the devices have stopped is left as it is.
const char* __lsan_default_suppressions() {
  return "leak:CallsAfterShutdownAreHarmless\n";
}

// These libraries share their own data through atomics that the sanitizer does
// not see, so what they allocate, copy and free would look like races.
const char* __tsan_default_suppressions() {
  return "called_from_lib:libgrpc.so\n"
         "called_from_lib:libabsl_status.so\n"
         // Reads a table that libprotobuf publishes in that way.
         "race_top:NameOfDenseEnum\n"
         // A shortcut in shared_ptr that libstdc++ itself leaves out under this
         // sanitizer, but not in a precompiled header.
         "race_top:^_M_release$\n";
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
