{ global: cu*; nccl*; InitializeInjectionNvtx2*; local: *; };
