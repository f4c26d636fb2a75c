"""Plain nanoTabPFN, taken as far as the messy prior and Muon carry it. Over an hour on two cores."""

from common import arguments, store, train_and_score

from nanotab.devices import describe_device, pick_device
from nanotab.teaching.ladder import LONG_RUN

if __name__ == "__main__":
    args = arguments(__doc__, device=str(pick_device()), checkpoint="long_run.safetensors")
    row = train_and_score(LONG_RUN.name, LONG_RUN, 0, device=args.device, checkpoint=args.checkpoint)
    store("long_run", [row | {"hardware": describe_device(pick_device(args.device))}])
