"""DevLoop: from a requirement to tested, integrated code, with the host as the only judge.

store/       the loop's files, journalled        documents/   the PRD, the SDD and the integration spec
rules.py     the state machines and the plan     judge/       what an agent may change, and what a run proves
engine/      steps, test runs and merges         hosted/      the hosted driver
"""
