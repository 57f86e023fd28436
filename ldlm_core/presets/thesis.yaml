# Table A.1 at (512, 10), scored on 5 x 1,000 sentences by GPT-2 Large: Config's own defaults.
