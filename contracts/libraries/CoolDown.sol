// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {IProviderRegistry} from "../interfaces/IProviderRegistry.sol";

/// @notice How long an offer rests after a failure, and what of that its provider's later offers take over.
library CoolDown {
    /// @notice The worst of a provider's offers in one pool, withdrawn ones included.
    struct Record {
        uint8 failures;
        uint32 coolsUntil;
    }

    /// @notice Counts a failure of `offer`, which then rests for twice as long as the last time.
    function start(Record storage record, IProviderRegistry.Offer storage offer, uint256 shortest, uint256 longest)
        internal
        returns (uint32 until)
    {
        uint8 failures = offer.failures;
        until = uint32(block.timestamp + Math.min(shortest << failures, longest));
        // Any cool-down has reached its maximum after this many doublings.
        if (failures < 24) ++failures;
        (offer.failures, offer.coolsUntil) = (failures, until);
        record.failures = uint8(Math.max(record.failures, failures));
        record.coolsUntil = uint32(Math.max(record.coolsUntil, until));
    }

    /// @notice Clears the failures of an offer that has served. One with fewer says nothing about the worst.
    function forgive(Record storage record, IProviderRegistry.Offer storage offer) internal {
        if (offer.failures >= record.failures) record.failures = 0;
        offer.failures = 0;
    }

    function passOn(Record storage record, IProviderRegistry.Offer storage offer) internal {
        (offer.failures, offer.coolsUntil) = (record.failures, record.coolsUntil);
    }
}
