"""Flower messages as bytes."""

from flwr.app import Message
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as ProtoMessage


def serialise(message: Message, message_id: str) -> bytes:
    """A message as it would cross a network, under the id that its reply will quote."""
    proto = message_to_proto(message)
    proto.metadata.message_id = message_id
    return bytes(proto.SerializeToString())


def deserialise(serialised: bytes) -> Message:
    return message_from_proto(ProtoMessage.FromString(serialised))
