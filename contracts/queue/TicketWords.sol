// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

/// @notice `IRequestQueue.Request` in one word.
/// @dev | 160 bits payer | 32 deadline | 24 units | 16 termsId | 8 inputs | 14 unused | 1 isInline | 1 isOpen |
type RequestWord is uint256;

/// @notice `IRequestQueue.Claim` in half a word, so that neighbours in the ring share one.
/// @dev | 32 bits lap | 32 lease | 32 expiry | 4 attempts | 28 retryPosition |
type ClaimWord is uint128;

using RequestWords for RequestWord global;
using ClaimWords for ClaimWord global;

library RequestWords {
    /// @notice An open request.
    function pack(address payer_, uint32 deadline_, uint24 units_, uint16 termsId_, uint8 inputs_, bool isInline_)
        internal
        pure
        returns (RequestWord)
    {
        return RequestWord.wrap(
            uint256(uint160(payer_)) << 96 | uint256(deadline_) << 64 | uint256(units_) << 40 | uint256(termsId_) << 24
                | uint256(inputs_) << 16 | (isInline_ ? 2 : 0) | 1
        );
    }

    function closed(RequestWord self) internal pure returns (RequestWord) {
        return RequestWord.wrap(RequestWord.unwrap(self) & ~uint256(1));
    }

    function payer(RequestWord self) internal pure returns (address) {
        return address(uint160(RequestWord.unwrap(self) >> 96));
    }

    function deadline(RequestWord self) internal pure returns (uint32) {
        return uint32(RequestWord.unwrap(self) >> 64);
    }

    function units(RequestWord self) internal pure returns (uint24) {
        return uint24(RequestWord.unwrap(self) >> 40);
    }

    function termsId(RequestWord self) internal pure returns (uint16) {
        return uint16(RequestWord.unwrap(self) >> 24);
    }

    function inputs(RequestWord self) internal pure returns (uint8) {
        return uint8(RequestWord.unwrap(self) >> 16);
    }

    function isInline(RequestWord self) internal pure returns (bool) {
        return RequestWord.unwrap(self) & 2 != 0;
    }

    function isOpen(RequestWord self) internal pure returns (bool) {
        return RequestWord.unwrap(self) & 1 != 0;
    }
}

library ClaimWords {
    uint256 internal constant MAX_RETRY_POSITION = 2 ** 28 - 1;
    /// @notice Stands in for the claim of a long request until it has one. Granting reads a ticket's request only if
    /// its claim is not blank, and most requests are short.
    ClaimWord internal constant LONG_REQUEST = ClaimWord.wrap(1 << 32);

    /// @notice The ticket's next claim. Retries are capped at 10, so the attempts fit.
    function granted(ClaimWord self, uint32 lease_, uint32 expiry_) internal pure returns (ClaimWord) {
        return ClaimWord.wrap(uint128(lease_) << 64 | uint128(expiry_) << 32 | uint128(attempts(self) + 1) << 28);
    }

    /// @notice The claim with no lease holding it.
    /// @param position Its place among the retries, up to `MAX_RETRY_POSITION`; 0 if it is not among them.
    function unheld(ClaimWord self, uint256 position) internal pure returns (ClaimWord) {
        return ClaimWord.wrap(uint128(uint64(ClaimWord.unwrap(self)) & ~MAX_RETRY_POSITION | position));
    }

    /// @notice Marks which turn of the ring the claim belongs to, so that a later ticket in its place ignores it.
    function onLap(ClaimWord self, uint32 lap_) internal pure returns (ClaimWord) {
        return ClaimWord.wrap(uint128(lap_) << 96 | uint96(ClaimWord.unwrap(self)));
    }

    function isBlank(ClaimWord self) internal pure returns (bool) {
        return ClaimWord.unwrap(self) == 0;
    }

    function lap(ClaimWord self) internal pure returns (uint32) {
        return uint32(ClaimWord.unwrap(self) >> 96);
    }

    function lease(ClaimWord self) internal pure returns (uint32) {
        return uint32(ClaimWord.unwrap(self) >> 64);
    }

    function expiry(ClaimWord self) internal pure returns (uint32) {
        return uint32(ClaimWord.unwrap(self) >> 32);
    }

    function attempts(ClaimWord self) internal pure returns (uint8) {
        return uint8(uint32(ClaimWord.unwrap(self)) >> 28);
    }

    function retryPosition(ClaimWord self) internal pure returns (uint32) {
        return uint32(ClaimWord.unwrap(self) & MAX_RETRY_POSITION);
    }
}
