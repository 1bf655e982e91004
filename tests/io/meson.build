executable('files_tool', '../peers/files_tool.c', dependencies: internals_dep)
