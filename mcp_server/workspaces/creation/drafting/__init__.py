"""What `moorage init` reads from a project, to draft its `.moorage.toml`. Nothing here runs the project's code.

project      its committed files, and the notes on what could not be drafted
written      the commands that it has written down, for its task runner and its CI
safety       the steps that are never drafted
ecosystems   one row for each language's tools: `python` and `node` have modules of their own
report_flags what makes a check's runner write a report
commands     the set-up and the check, from all of those
services     its servers
settings_file    the file's text
"""
