if not get_option('fuzz')
  subdir_done()
endif

executable('fuzzer', 'fuzzer.c', 'mutate.c', 'mutate_json.c', 'mutate_onnx.c', 'targets.c',
  'use_graph.c',
  link_args: '-fsanitize=fuzzer',
  dependencies: [support_dep, tgraph_text_dep])

executable('fuzz_seeds', 'seeds.c', 'seeds_graph.c', 'seeds_onnx.c', 'seeds_tensors.c',
  'seeds_text.c', '../compile/random_graph.c', '../io/files.c',
  '../onnx/builder.c', '../transform/cases.c',
  dependencies: [op_harness_dep, support_dep])
