if not tgraph_text_dep.found()
  subdir_done()
endif

programs = ['decode', 'encode', 'gguf', 'load', 'resources', 'sentencepiece']
extra_sources = files('fixture.c')
extra_deps = [tgraph_text_dep]

executable('tokenizer_tool', '../peers/tokenizer_tool.c',
  dependencies: [tgraph_text_dep, threads])
