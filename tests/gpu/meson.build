if is_windows
  subdir_done()
endif

# The harnesses and tests of tests/cpu and tests/ops are built again, to compile for the GPU.
on_gpu = '-Dtg_compile=compile_on_gpu'
gpu_harness_dep = declare_dependency(
  link_with: [
    static_library('gpu-harness', 'harness.c', 'training_graph.c', dependencies: support_dep),
    static_library('harnesses-on-gpu', '../cpu/harness.c', '../ops/harness.c',
      c_args: on_gpu, dependencies: support_dep),
  ],
  dependencies: support_dep)

borrowed = {
  'run_on_gpus': {
    'cpu': ['attention', 'reduce', 'rows'],
    'ops': ['heavy', 'indexing', 'products', 'reductions', 'shapes'],
  },
  'run_thoroughly_on_gpus': {'cpu': ['map'], 'ops': ['elementwise', 'random']},
}
foreach runner, owners : borrowed
  foreach owner, names : owners
    foreach name : names
      program = executable('test_gpu_@0@_@1@'.format(owner, name),
        '..' / owner / 'test_' + name + '.c',
        c_args: [on_gpu, '-D_cmocka_run_group_tests=' + runner],
        dependencies: gpu_harness_dep)
      test(owner + '_' + name, program, suite: 'gpu', timeout: 600)
    endforeach
  endforeach
endforeach

# These name kernels that only the CPU has.
foreach name : ['backward', 'convolution']
  program = executable('test_gpu_cpu_' + name, '../cpu/test_' + name + '.c',
    c_args: [
      on_gpu,
      '-D_cmocka_run_group_tests=run_thoroughly_on_gpus',
      '-Dcheck_matches_reference=check_any_gpu_kernels',
    ],
    dependencies: gpu_harness_dep)
  test('cpu_' + name, program, suite: 'gpu', timeout: 600)
endforeach

program = executable('test_gpu_graphs', 'test_graphs.c', '../compile/random_graph.c',
  dependencies: gpu_harness_dep)
test('graphs', program, suite: 'gpu', timeout: 600)

extra_deps += gpu_harness_dep
programs += ['formulas', 'kernels', 'no_driver', 'ports', 'runs', 'training', 'weights']

if gpu_config.has('TGI_HAS_CUDA')
  cuda_graphs = static_library('cuda-graphs', 'cuda_graphs.c', 'training_graph.c',
    dependencies: support_dep)
  cuda_mocks = [shared_library('cuda', 'cuda_mock.c',
    soversion: 1, include_directories: [private_include, '..'])]
  cuda_mocks += shared_library('cublasLt', 'cuda_mock_blas.c',
    soversion: 13, include_directories: [private_include, '..'], link_with: cuda_mocks)

  toolkit_args = []
  nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: false)
  if nvcc.found()
    toolkit_args = ['-DHAS_TOOLKIT', '-isystem' + fs.parent(fs.parent(nvcc.full_path())) / 'include']
    if not cc.has_header('cublasLt.h', args: toolkit_args)
      toolkit_args = []
    endif
  endif

  foreach name, mocks : {'api': [], 'driver': cuda_mocks, 'kernels': []}
    program = executable('test_gpu_cuda_' + name, 'test_cuda_' + name + '.c',
      c_args: toolkit_args, link_with: [cuda_graphs, mocks], dependencies: support_dep)
    test('cuda_' + name, program, suite: 'gpu', timeout: 600)
    if name == 'kernels'
      test('cuda_gemm', program, env: ['TGRAPH_TEST_GEMM=1'], suite: 'gpu-gemm', timeout: 600)
    endif
  endforeach
endif

if gpu_config.has('TGI_HAS_METAL') and host_machine.system() == 'linux'
  # Sanitizers and fortified jumps do not follow the coroutines that it runs kernels on.
  metal_mock = shared_library('tgraph-metal-mock', 'metal_mock.c', 'metal_mock_kernels.c',
    c_args: [
      '-fno-sanitize=all', '-Wno-unused-command-line-argument', '-U_FORTIFY_SOURCE',
      '-DMOCK_CLANG="@0@"'.format(find_program('clang').full_path()),
      '-DMOCK_INCLUDE="@0@"'.format(meson.current_source_dir() / 'metal_include'),
    ],
    include_directories: [private_include, '..'], dependencies: core_dependencies)
  program = executable('test_gpu_metal', 'test_metal.c',
    link_with: metal_mock, dependencies: gpu_harness_dep)
  test('metal', program, suite: 'gpu', timeout: 600)
endif
