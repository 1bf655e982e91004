# The harnesses and tests of tests/cpu and tests/ops are built again, to compile for the GPU.
on_gpu = '-Dtg_compile=compile_on_gpu'
gpu_harness_dep = declare_dependency(
  link_with: [
    static_library('gpu-harness', 'harness.c', dependencies: support_dep),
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

extra_deps += gpu_harness_dep
programs += ['formulas', 'kernels', 'no_driver', 'runs', 'weights']
