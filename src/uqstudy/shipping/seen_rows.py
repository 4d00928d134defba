"""Recognises an export's training rows, which would flatter any check or calibration."""

from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.prepared import Prepared
from uqstudy.data.rows import Rows
from uqstudy.networks.tensor_schema import ExportSchema

SPARE_BITS = 7  # so about 1% of all possible rows match a hash, and no hash gives its row back


class SeenRows(NamedTuple):
    """Short salted hashes of the encoded training rows. By default there are none."""

    hashes: NDArray[np.uint32] = np.empty(0, np.uint32)
    salt: NDArray[np.uint8] = np.empty(0, np.uint8)
    bits: NDArray[np.int64] = np.array([32])
    chance: NDArray[np.float64] = np.zeros(1)  # the share of held-out rows that match

    @classmethod
    def of(cls, data: Prepared) -> "SeenRows":
        bits = min(32, len(data.pool).bit_length() + SPARE_BITS)
        blank = cls(salt=np.frombuffer(bytes.fromhex(data.digest), np.uint8), bits=np.array([bits]))
        hashes, fold = blank._hashed(data.pool.x, data.schema), data.plan.folds[0]
        matching = np.isin(hashes[fold.validation], hashes[fold.train]).mean()
        # All training rows together match more than that fold's do.
        chance = 1 - (1 - matching) ** (len(hashes) / len(fold.train))
        return blank._replace(
            hashes=np.unique(hashes), chance=np.array([max(chance, 2.0**-SPARE_BITS)])
        )

    def among(self, rows: Rows, schema: ExportSchema) -> NDArray[np.bool_]:
        """Returns which rows trained the model: none, unless more match than chance explains."""
        from scipy.special import bdtrc

        matches, chance = np.zeros(len(rows), np.bool_), float(self.chance[0])
        if len(self.hashes):
            matches = np.isin(self._hashed(rows.x, schema), self.hashes)
        usual = chance + min(chance + 0.01, (1 - chance) / 2)
        return matches & (bdtrc(matches.sum() - 1, len(rows), usual) < 1e-3)

    def _hashed(self, x: NDArray[Any], schema: ExportSchema) -> NDArray[np.uint32]:
        # An encoder's features vary in their last digits from batch to batch.
        rows, salt = np.packbits(x > 0, axis=1) if schema.encoder else x, self.salt.tobytes()
        digests = b"".join(
            blake2b(row.tobytes(), digest_size=4, salt=salt).digest() for row in rows
        )
        return np.frombuffer(digests, "<u4") >> np.uint32(32 - self.bits[0])
