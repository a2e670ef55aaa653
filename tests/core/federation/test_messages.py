import pytest
from hypothesis import given
from hypothesis import strategies as st

from ecgfed_core.errors import RefusedMessageError
from ecgfed_core.federation.messages import Change, Instruction, Report, pack, unpack


@given(st.lists(st.none() | st.binary(), max_size=4))
def test_a_message_survives_packing(payloads):
    changes = [Change(round=number, payload=payload) for number, payload in enumerate(payloads)]
    instruction = Instruction(duty="train", changes=changes, class_counts=[1.5, 0], share=1 / 3)
    assert unpack(pack(instruction), Instruction) == instruction


@given(st.integers(0, 150), st.binary(max_size=20))
def test_anything_else_is_refused(kept, junk):
    with pytest.raises(RefusedMessageError):
        unpack(pack(Change(round=1, payload=b"abc"))[:kept] + junk, Report)
