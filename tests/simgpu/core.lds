{ global: _ZN5tarry6simgpu*; _ZNK5tarry6simgpu*; local: *; };
