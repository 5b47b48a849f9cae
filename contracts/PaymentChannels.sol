// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {AccessManaged} from "@openzeppelin/contracts/access/manager/AccessManaged.sol";
import {SafeERC20} from "@openzeppelin/contracts/token/ERC20/utils/SafeERC20.sol";
import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";
import {Funds} from "./Funds.sol";
import {INodeAllocator} from "./interfaces/INodeAllocator.sol";
import {IPaymentChannels} from "./interfaces/IPaymentChannels.sol";
import {IProviderRegistry} from "./interfaces/IProviderRegistry.sol";
import {Bounds} from "./libraries/Bounds.sol";

/// @title PaymentChannels
/// @notice See `IPaymentChannels`.
contract PaymentChannels is IPaymentChannels, Funds, AccessManaged {
    uint256 private constant MAX_LIFETIME = 730 days;

    IProviderRegistry public immutable registry;
    /// @inheritdoc IPaymentChannels
    uint256 public immutable noticeSeconds;

    uint64 private _lastChannel;
    mapping(uint256 channel => Channel) private _channels;
    /// @dev Numbering gateways lets a channel's gateway share a word with its money.
    mapping(address gateway => uint32) private _gatewayIds;
    address[] private _gateways;

    constructor(address authority_, IProviderRegistry registry_, uint256 noticeSeconds_)
        AccessManaged(authority_)
        Funds(registry_.currency())
    {
        Bounds.check("noticeSeconds", noticeSeconds_, 10, 7 days);
        registry = registry_;
        noticeSeconds = noticeSeconds_;
        _gateways.push();
    }

    /// @inheritdoc IPaymentChannels
    function open(address owner, address gateway, bytes32 secretHash, uint256 lifetime, uint88 amount)
        external
        payable
        returns (uint64 id)
    {
        if (owner == address(0) || gateway == address(0)) revert ZeroAddress();
        Bounds.check("lifetime", lifetime, noticeSeconds, MAX_LIFETIME);
        if (_gatewayIds[gateway] == 0) {
            _gatewayIds[gateway] = SafeCast.toUint32(_gateways.length);
            _gateways.push(gateway);
        }
        id = ++_lastChannel;
        uint32 closesAt = uint32(block.timestamp + lifetime);
        _channels[id] = Channel(amount, 0, closesAt, _gatewayIds[gateway], false, owner, secretHash);
        emit Opened(id, owner, gateway, secretHash, closesAt);
        emit ToppedUp(id, amount);
        _receive(amount);
    }

    /// @inheritdoc IPaymentChannels
    function topUp(uint64 id, uint88 amount) external payable {
        Channel storage channel = _channels[id];
        if (channel.closing || block.timestamp > channel.closesAt) revert ChannelClosed(id);
        channel.deposit += amount;
        emit ToppedUp(id, amount);
        _receive(amount);
    }

    /// @inheritdoc IPaymentChannels
    function giveNotice(uint64 id) external {
        Channel storage channel = _channels[id];
        if (msg.sender != channel.owner) revert NotOwner(id);
        channel.closing = true;
        channel.closesAt = uint32(Math.min(channel.closesAt, block.timestamp + noticeSeconds));
        emit ClosingAt(id, channel.closesAt);
    }

    /// @inheritdoc IPaymentChannels
    function reclaim(uint64 id) external {
        Channel storage channel = _channels[id];
        if (block.timestamp <= channel.closesAt) revert ChannelStillOpen(id, channel.closesAt);
        uint256 amount = channel.deposit - channel.spent;
        channel.deposit = channel.spent;
        _balances[channel.owner] += amount;
        emit Reclaimed(id, amount);
    }

    /// @inheritdoc IPaymentChannels
    function settle(Charge[] calldata charges, Payout[] calldata payouts) external restricted returns (uint256 total) {
        uint32 gatewayId = _gatewayIds[msg.sender];
        for (uint256 i; i < charges.length; ++i) {
            Channel storage channel = _channels[charges[i].channel];
            if (channel.gatewayId != gatewayId || block.timestamp > channel.closesAt) {
                emit ChargeSkipped(charges[i].channel);
                continue;
            }
            uint88 spent = uint88(Math.min(charges[i].spent, channel.deposit));
            if (spent <= channel.spent) continue;
            total += spent - channel.spent;
            channel.spent = spent;
        }
        emit Settled(msg.sender, charges, total);
        if (total != 0) _payOut(payouts, total);
    }

    /// @inheritdoc IPaymentChannels
    function getChannel(uint64 id) external view returns (Channel memory channel, address gateway) {
        return (_channels[id], _gateways[_channels[id].gatewayId]);
    }

    /// @dev Shares out `total` in proportion to the amounts named. Each share is taken from what is left, so the
    /// last one takes the rounding and nothing stays behind.
    function _payOut(Payout[] calldata payouts, uint256 total) private {
        uint256 named;
        for (uint256 i; i < payouts.length; ++i) {
            for (uint256 j; j < payouts[i].amounts.length; ++j) {
                named += payouts[i].amounts[j];
            }
        }
        if (named < total) revert PayoutsTooSmall(total, named);

        for (uint256 i; i < payouts.length; ++i) {
            uint96[] memory amounts = payouts[i].amounts;
            uint256 forPool;
            for (uint256 j; j < amounts.length && named != 0; ++j) {
                uint256 share = amounts[j] * total / named;
                named -= amounts[j];
                total -= share;
                forPool += share;
                amounts[j] = uint96(share);
            }
            _payPool(payouts[i].pool, payouts[i].leases, amounts, forPool);
        }
    }

    function _payPool(address pool, uint32[] calldata leases, uint96[] memory amounts, uint256 sum) private {
        if (!registry.isPool(pool)) revert UnknownPool(pool);
        if (!_isNative()) SafeERC20.forceApprove(currency, pool, sum);
        INodeAllocator(pool).payForService{value: _isNative() ? sum : 0}(leases, amounts);
    }
}
