# The toolchain and libraries. Bazel's package pins abseil, protobuf and gRPC.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - bazel=7.7.1
  - buildifier
  - clangxx=21.1.8
  - clang-tools=21.1.8
  - clangdev=21.1.8
  - lld=21.1.8
  - gxx_linux-64=14
  - sysroot_linux-64=2.28
  - mlir=21.1.8
  - llvmdev=21.1.8
  - libabseil=20260107.1
  - libprotobuf=6.33.5
  - libgrpc=1.78.1
  - gtest=1.18.0
  - onednn=3.13.4=threadpool*
  - openblas=0.3.34=pthreads*
  - compiler-rt=21.1.8
  - dlpack=1.3
  - patchelf
  - zlib
  - zstd-static
  - pip:
      - torch==2.11.0
      - torchvision==0.26.0
      # ptxas, libdevice and the headers that PyTorch's own CUDA packages leave out.
      - nvidia-cuda-nvcc==13.0.88
      - nvidia-cuda-crt==13.0.88
      - nvidia-nvvm==13.0.88
      - accelerate==1.16.0
      - botorch==0.18.1
      - diffusers==0.44.0
      - expecttest==0.3.0
      - gpytorch==1.15.2
      - lightning==2.6.6
      - matplotlib==3.11.2
      - mlxtend==0.25.0
      - mypy==2.5.0
      - peft==0.22.0
      - pytest==9.2.0
      - pytest-xdist==3.9.0
      - ruff==0.17.8
      - sentence-transformers==6.3.0
      - timm==1.0.32
      - torch_geometric==2.8.1
      - tqdm==4.70.2
      - transformers==5.27.1
# Its metadata asks for torch-sparse and torch-scatter, which take an hour to compile.
# pip --no-deps: torch_geometric_temporal==0.56.2
# Its FFT is compiled into the runtime, and only its source package has the headers.
# pip source: ducc0==0.42.0
