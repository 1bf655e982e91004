support = static_library('support', 'support/reload.c', 'support/support.c', 'support/weights.c',
  dependencies: [internals_dep, cmocka])
support_dep = declare_dependency(
  link_with: support,
  include_directories: include_directories('.'),
  dependencies: [internals_dep, cmocka])

# Each folder lists its programs in `programs`, and may add to `extra_sources` and `extra_deps`.
foreach folder : [
  'base', 'tensor', 'tree', 'graph', 'ops', 'transform', 'nn', 'compile', 'cpu', 'gpu', 'runtime', 'io',
  'onnx', 'pipeline', 'text', 'examples', 'safety',
]
  programs = []
  extra_sources = []
  extra_deps = []
  subdir(folder)
  foreach name : programs
    program = executable('test_@0@_@1@'.format(folder, name),
      folder / 'test_' + name + '.c', extra_sources,
      override_options: is_compact ? ['optimization=1'] : [],
      dependencies: [extra_deps, support_dep])
    test(name, program, suite: folder, timeout: 300)
  endforeach
endforeach

subdir('cli')
subdir('mpi')
subdir('docs')
subdir('bench')
subdir('fuzz')
