programs += ['arena', 'memory', 'files', 'json']
