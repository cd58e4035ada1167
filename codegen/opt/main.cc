// The program tarry-opt. All its code is in tarry_opt.cc.

extern "C" int tarry_opt_main(int argc, char** argv);

int main(int argc, char** argv) { return tarry_opt_main(argc, argv); }
