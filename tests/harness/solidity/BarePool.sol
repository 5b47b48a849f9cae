// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {IProviderRegistry} from "contracts/interfaces/IProviderRegistry.sol";

/// @notice The least that a registry accepts as a pool, for tests that need hundreds.
contract BarePool {
    address public immutable queue;

    constructor(address queue_) {
        queue = queue_;
    }

    function takeNode(IProviderRegistry registry, uint32 offer) external {
        registry.takeNode(offer, 0);
    }
}
