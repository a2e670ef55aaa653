import hashlib
import shutil

import pytest
from Crypto.Cipher import AES, PKCS1_OAEP
from Crypto.Hash import SHA256
from Crypto.PublicKey import RSA
from Crypto.Signature import pss

from ecgfed_core import EcgfedError
from ecgfed_core.contracts import SERVER, Address
from ecgfed_core.errors import RefusedMessageError
from ecgfed_core.testing import TransportSuite
from ecgfed_plugins.transport.rsa4096 import Rsa4096

ADDRESS = Address("run", 7, "a", SERVER)


class TestRsa4096(TransportSuite):
    plugin = Rsa4096()

    def test_another_library_verifies_and_opens_it(self, keys):
        sender = RSA.import_key((keys[SERVER] / "rsa4096-peers/a.pem").read_bytes())
        recipient = RSA.import_key((keys[SERVER] / "rsa4096.pem").read_bytes())
        bound, secrets = b'["ecgfed rsa4096 1", "run", 7, "a", "server"]', set()
        for _ in range(2):
            sealed = self.plugin.envelope("a", keys["a"]).seal(b"the weights", ADDRESS)
            pss.new(sender).verify(SHA256.new(bound + hashlib.sha256(sealed[512:]).digest()), sealed[:512])
            secrets.add(secret := PKCS1_OAEP.new(recipient, SHA256).decrypt(sealed[512:1024]))
            cipher = AES.new(secret, AES.MODE_GCM, nonce=bytes(12)).update(bound)
            assert cipher.decrypt_and_verify(sealed[1024:-16], sealed[-16:]) == b"the weights"
        assert sender.size_in_bits() == recipient.size_in_bits() == 4096
        assert [len(secret) for secret in secrets] == [32, 32]

    def test_one_site_cannot_speak_for_another(self, keys):
        forged = self.plugin.envelope("b", keys["b"]).seal(b"poison", ADDRESS)
        with pytest.raises(RefusedMessageError):
            self.plugin.envelope(SERVER, keys[SERVER]).unseal(forged, ADDRESS)

    def test_one_site_cannot_read_anothers_mail(self, keys):
        address = Address("run", 1, SERVER, "a")
        sealed = self.plugin.envelope(SERVER, keys[SERVER]).seal(b"for a", address)
        with pytest.raises(RefusedMessageError):
            self.plugin.envelope("b", keys["b"]).unseal(sealed, address)

    def test_each_party_holds_one_private_key(self, keys):
        private = [
            [path.read_text() for path in folder.rglob("*.pem") if "PRIVATE" in path.read_text()]
            for folder in keys.values()
        ]
        assert len({only for (only,) in private}) == len(keys)

    def test_a_damaged_key_is_named(self, keys, tmp_path):
        folder = shutil.copytree(keys["a"], tmp_path / "keys")
        (folder / "rsa4096.pem").write_text("oops")
        with pytest.raises(EcgfedError, match="damaged"):
            self.plugin.envelope("a", folder)
