programs = [
  'files',
  'picture',
  'problems',
  'sound',
  'stages',
]

programs += ['stream', 'stream_random']
streaming = static_library('streaming', 'streaming.c', dependencies: [workbench_dep, support_dep])
extra_deps += [declare_dependency(link_with: streaming), workbench_dep]

executable('pipeline_tool', '../peers/pipeline_tool.c', dependencies: [tgraph_dep, threads])
