"""Where bytes lie: files, folders and archives."""
