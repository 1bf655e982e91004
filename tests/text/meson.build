if not tgraph_text_dep.found()
  subdir_done()
endif

executable('tokenizer_tool', '../peers/tokenizer_tool.c', dependencies: tgraph_text_dep)
