# cairn.example.yaml, in Cairn's documentation, shows every key.
# `systemctl reload cairn` applies changes to labels, rules and servers.

# pyroscope:
#   - url: http://localhost:4040

# output_dir: /var/lib/cairn
