// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {IFunds} from "./IFunds.sol";

/// @title Deposits that pay for the fast lane. One channel stands behind each API key.
/// @notice Safety: a gateway can move a deposit only into the deployment's pools, and only while it holds the role.
/// It is trusted to meter honestly, and can overcharge a channel up to its deposit. Liveness: an owner gets back
/// what is left after the expiry, or after the notice period, with no help from anyone.
interface IPaymentChannels is IFunds {
    struct Channel {
        // One word, which is all that a settlement touches.
        uint88 deposit; // All that was put in and not reclaimed.
        uint88 spent;
        uint32 closesAt; // The last second at which it can be charged.
        uint32 gatewayId;
        bool closing; // Notice was given.
        address owner;
        bytes32 secretHash;
    }

    /// @notice A channel's running total, so that sending a settlement twice charges once.
    struct Charge {
        uint64 channel;
        uint88 spent;
    }

    /// @notice The leases of one pool that served the requests, and the fees that each of them brought in.
    struct Payout {
        address pool;
        uint32[] leases;
        uint96[] amounts;
    }

    event Opened(
        uint256 indexed channel, address indexed owner, address indexed gateway, bytes32 secretHash, uint256 closesAt
    );
    event ToppedUp(uint256 indexed channel, uint256 amount);
    event ClosingAt(uint256 indexed channel, uint256 closesAt);
    event Reclaimed(uint256 indexed channel, uint256 amount);
    event Settled(address indexed gateway, Charge[] charges, uint256 total);
    /// @notice The channel had closed, or was another gateway's.
    event ChargeSkipped(uint256 indexed channel);

    error NotOwner(uint256 channel);
    error ChannelClosed(uint256 channel);
    error ChannelStillOpen(uint256 channel, uint256 closesAt);
    error UnknownPool(address pool);
    error PayoutsTooSmall(uint256 collected, uint256 named);

    /// @notice Opens a channel with the caller's money. The secret's holder needs no wallet.
    /// @param owner Who may give notice, and who gets back what is left.
    /// @param lifetime Seconds until it closes, from the notice period up to two years.
    function open(address owner, address gateway, bytes32 secretHash, uint256 lifetime, uint88 amount)
        external
        payable
        returns (uint64 channel);

    /// @notice Adds the caller's money to an open channel.
    function topUp(uint64 channel, uint88 amount) external payable;

    /// @notice Owner: closes the channel after the notice period, which leaves its gateway time to settle.
    function giveNotice(uint64 channel) external;

    /// @notice Moves what is left of a closed channel to its owner's balance, for `withdraw`. Open to anyone.
    function reclaim(uint64 channel) external;

    /// @notice Gateway: raises each channel's total, never past its deposit, and pays the increase into the pools.
    /// If less is collected than the payouts name, all of them shrink in proportion.
    /// @return total What was collected.
    function settle(Charge[] calldata charges, Payout[] calldata payouts) external returns (uint256 total);

    /// @notice A channel and its gateway.
    function getChannel(uint64 channel) external view returns (Channel memory, address gateway);

    /// @notice Seconds from `giveNotice` until a channel closes.
    function noticeSeconds() external view returns (uint256);
}
