"""Every rung from the cookbook's set-up to ours: the same seconds on one core, three seeds."""

from common import arguments, on_one_core_each, store

from nanotab.teaching.ladder import RUNGS, TIED_ON_MLP

if __name__ == "__main__":
    args = arguments(__doc__, seconds=90.0, jobs=2)
    recipes = RUNGS | {"the tied model on the MLP prior": TIED_ON_MLP}
    store("ladder", on_one_core_each(recipes, args.seconds, args.jobs))
