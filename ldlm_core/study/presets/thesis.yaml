# Table A.1 at (512, 10), scored on 5 x 1,000 sentences by GPT-2 Large: Config's own defaults.
batch_order: random
# These two add our primary metric beside the thesis's. hold_out=false trains on all of E2E, as it did.
judge: bert
hold_out: true
