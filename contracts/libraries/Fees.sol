// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {Bounds} from "./Bounds.sol";

/// @notice What requests cost and who gets the money. A request keeps the terms under which it was submitted.
struct Terms {
    uint64 basePrice; // Per interactive request or batch chunk, since each costs a provider gas whatever its size.
    uint64 interactivePrice; // Per thousand units.
    uint64 batchPrice; // Per thousand units.
    uint16 bookingBps; // Kept from the fee of input that is not served.
    uint16 providerBps; // The delivering provider's share of what is kept.
}

/// @notice The arithmetic of fees. Prices round up; refunds and providers' shares round down.
library Fees {
    /// @notice The fee for `inputs` inputs of `units` each, served in `claims` claims.
    function priceUp(uint256 basePrice, uint256 pricePerThousand, uint256 units, uint256 inputs, uint256 claims)
        internal
        pure
        returns (uint256)
    {
        return claims * basePrice + inputs * Math.ceilDiv(units * pricePerThousand, 1000);
    }

    /// @notice What goes back to the payer out of the fee for input that was not served.
    function refundDown(uint256 unservedFee, uint256 bookingBps) internal pure returns (uint256) {
        return shareDown(unservedFee, Bounds.BPS - bookingBps);
    }

    function shareDown(uint256 amount, uint256 bps) internal pure returns (uint256) {
        return amount * bps / Bounds.BPS;
    }
}
