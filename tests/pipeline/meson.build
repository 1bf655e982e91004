programs = [
  'sound',
]

programs += ['stream', 'stream_random']
streaming = static_library('streaming', 'streaming.c', dependencies: [workbench_dep, support_dep])
extra_deps += [declare_dependency(link_with: streaming), workbench_dep]
