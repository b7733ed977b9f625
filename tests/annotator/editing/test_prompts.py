"""The stored form of prompts, on which existing projects depend."""

import json

from annotator.editing.prompts import Prompt
from annotator.models.sam.prompts import Click

STORED_PROMPT = (
    '{"clicks": [[1, 2, true], [3, 4, false]], "box": [1.0, 2.0, 3.0, 4.0], "prior": "abc", '
    '"word": "dog", "reading": 1, "reading_count": 3, "starts_over": true, "is_chosen": false}'
)


def test_prompt_round_trips_through_released_json_keys():
    prompt = Prompt(
        clicks=(Click(1, 2), Click(3, 4, include=False)),
        box=(1.0, 2.0, 3.0, 4.0),
        prior_counts="abc",
        text_prompt="dog",
        candidate_index=1,
        candidate_count=3,
        uses_last_click_only=True,
    )
    assert Prompt.from_json(json.loads(STORED_PROMPT)) == prompt
    assert json.dumps(prompt.to_json()) == STORED_PROMPT
