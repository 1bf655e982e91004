# On Windows, this also has the POSIX clock.
threads = dependency('threads')

support = static_library('support',
  'support/reload.c', 'support/shorthand.c', 'support/support.c', 'support/weights.c',
  is_windows ? 'support/system_windows.c' : 'support/system_posix.c',
  dependencies: [internals_dep, cmocka])
support_dep = declare_dependency(
  link_with: support,
  include_directories: include_directories('.'),
  dependencies: [internals_dep, cmocka, threads])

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
if not is_windows
  subdir('bench')
  subdir('fuzz')
endif
