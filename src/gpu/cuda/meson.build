# Nothing of CUDA's is needed to build: its libraries are opened at run time, by their Linux names.
if not wanted.require(host_machine.system() == 'linux', error_message: 'CUDA needs Linux').allowed()
  subdir_done()
endif
gpu_config.set('TGI_HAS_CUDA', 1)

core_sources += files(
  'attention.c',
  'blas.c',
  'bulk.c',
  'compiler.c',
  'convolution.c',
  'dense.c',
  'device.c',
  'forward.c',
  'gemm.c',
  'gemv.c',
  'maps.c',
  'matmul.c',
  'merge.c',
  'norm.c',
  'place.c',
  'project.c',
  'queue.c',
  'tiling.c',
  'transposed.c',
  'wide_attention.c',
)
kernel_sources += files(
  'kernels/cuda_abi.h',
  'kernels/cuda_bulk.cu',
  'kernels/cuda_convolution.cu',
  'kernels/cuda_dense.cu',
  'kernels/cuda_flash.cu',
  'kernels/cuda_gemm.cu',
  'kernels/cuda_gemv.cu',
  'kernels/cuda_hopper.cu',
  'kernels/cuda_maps.cu',
  'kernels/cuda_norm.cu',
  'kernels/cuda_place.cu',
  'kernels/cuda_prelude.cu',
  'kernels/cuda_project.cu',
  'kernels/cuda_slab.cu',
  'kernels/cuda_tf32.cu',
  'kernels/cuda_tile.cu',
  'kernels/cuda_warp.cu',
  'kernels/cuda_wide_attention.cu',
)
