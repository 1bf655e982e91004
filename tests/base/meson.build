programs += ['arena', 'memory', 'files', 'json']
if is_windows
  programs += 'windows'
endif
