// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {AccessManaged} from "@openzeppelin/contracts/access/manager/AccessManaged.sol";
import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {Funds} from "./Funds.sol";
import {INodeAllocator} from "./interfaces/INodeAllocator.sol";
import {IProviderRegistry} from "./interfaces/IProviderRegistry.sol";
import {IRequestQueue} from "./interfaces/IRequestQueue.sol";
import {Bounds} from "./libraries/Bounds.sol";
import {CoolDown} from "./libraries/CoolDown.sol";
import {Fees} from "./libraries/Fees.sol";

/// @title ProviderRegistry
/// @notice See `IProviderRegistry`.
contract ProviderRegistry is IProviderRegistry, Funds, AccessManaged {
    using CoolDown for CoolDown.Record;

    struct Market {
        uint32 number; // From 1, once the pool is added.
        uint16 offers; // Not withdrawn.
        // Heads the list of offers with room. Pools lease from the front and release their dearest lease first, so an
        // offer that gets room again usually belongs at the front, and neither step searches.
        uint32 best;
    }

    uint256 private constant MAX_POOLS = 256;
    uint256 private constant MAX_TEXT_BYTES = 256;
    uint256 private constant SLASH_INTERVAL = 1 days;

    Settings private _settings;
    uint32 private _lastOffer;
    /// @dev One for each pool, in the order of their numbers.
    IRequestQueue[] private _queues;
    mapping(address provider => Provider) private _providers;
    mapping(uint256 offer => Offer) private _offers;
    mapping(address pool => Market) private _markets;
    mapping(address pool => mapping(address provider => CoolDown.Record)) private _records;

    constructor(address authority_, IERC20 currency_, Settings memory settings)
        AccessManaged(authority_)
        Funds(currency_)
    {
        _setSettings(settings);
    }

    /// @inheritdoc IProviderRegistry
    function stake(uint96 amount) external payable {
        _providers[msg.sender].stake += amount;
        emit Staked(msg.sender, amount);
        _receive(amount);
    }

    /// @inheritdoc IProviderRegistry
    function startUnbonding(uint96 amount) external {
        Provider storage provider = _providers[msg.sender];
        _requireStake(provider, amount);
        provider.stake -= amount;
        provider.unbonding += amount;
        provider.unbondedAt = uint32(block.timestamp + _settings.unbondingSeconds);
        emit UnbondingStarted(msg.sender, amount, provider.unbondedAt);
    }

    /// @inheritdoc IProviderRegistry
    function finishUnbonding() external {
        Provider storage provider = _providers[msg.sender];
        if (block.timestamp < provider.unbondedAt) revert StillUnbonding(provider.unbondedAt);
        uint256 amount = provider.unbonding;
        provider.unbonding = 0;
        _balances[msg.sender] += amount;
        emit Unbonded(msg.sender, amount);
    }

    /// @inheritdoc IProviderRegistry
    function setKeeper(address keeper) external {
        _providers[msg.sender].keeper = keeper;
        emit KeeperSet(msg.sender, keeper);
        uint256 pools = _queues.length;
        for (uint256 i; i < pools; ++i) {
            _queues[i].forgetKeeper(msg.sender);
        }
    }

    /// @inheritdoc IProviderRegistry
    function listOffer(address pool, Listing calldata listing) external returns (uint32 id) {
        Market storage market = _markets[pool];
        Provider storage provider = _providers[msg.sender];
        if (market.number == 0) revert UnknownPool(pool);
        if (!_mayList(provider)) revert NotApproved(msg.sender);
        if (market.offers >= _settings.maxOffers) revert TooManyOffers(_settings.maxOffers);
        ++market.offers;
        ++provider.offers;
        _requireStake(provider, 0);

        id = ++_lastOffer;
        Offer storage offer = _offers[id];
        (offer.provider, offer.poolNumber, offer.pool) = (msg.sender, market.number, pool);
        _records[pool][msg.sender].passOn(offer);
        _describe(id, listing);
    }

    /// @inheritdoc IProviderRegistry
    function updateOffer(uint32 id, Listing calldata listing) external {
        _requireOwnOffer(id);
        _unrank(id);
        _describe(id, listing);
    }

    /// @inheritdoc IProviderRegistry
    function withdrawOffer(uint32 id) external {
        _requireOwnOffer(id);
        _withdrawOffer(id);
    }

    /// @inheritdoc IProviderRegistry
    function removeOffer(uint32 id) external restricted {
        if (_offers[id].capacity == 0) revert NotYourOffer(id);
        _withdrawOffer(id);
    }

    /// @inheritdoc IProviderRegistry
    function takeNode(uint32 id, uint32 behind) external {
        (Offer storage offer, Market storage market, address provider) = _offerOfPool(id);
        ++_providers[provider].leases;
        (uint16 leases, uint16 capacity) = (offer.leases + 1, offer.capacity);
        offer.leases = leases;
        if (leases == capacity) _unlink(market, id, behind);
    }

    /// @inheritdoc IProviderRegistry
    function returnNode(uint32 id, Ending ending) external returns (address, uint256 passed) {
        (Offer storage offer, Market storage market, address provider) = _offerOfPool(id);
        --_providers[provider].leases;
        (uint16 leases, uint16 capacity, uint8 failures) = (offer.leases, offer.capacity, offer.failures);
        uint32 worse = offer.nextBest;
        if (leases == capacity) (worse, passed) = _link(market, id, offer);
        (offer.leases, offer.nextBest) = (leases - 1, worse);

        if (ending == Ending.Served) {
            if (failures != 0) _records[msg.sender][provider].forgive(offer);
        } else if (ending == Ending.Failed && block.timestamp >= offer.coolsUntil) {
            // Leases that fail while the offer cools are part of the same outage.
            CoolDown.Record storage record = _records[msg.sender][provider];
            emit OfferCooling(id, record.start(offer, _settings.coolDownSeconds, _settings.maxCoolDownSeconds));
        }
        return (provider, passed);
    }

    /// @inheritdoc IProviderRegistry
    function setApproval(address provider, bool approved) external restricted {
        _providers[provider].approved = approved;
        _providers[provider].banned = !approved;
        emit ApprovalSet(provider, approved);
    }

    /// @inheritdoc IProviderRegistry
    function correctLatency(uint32 id, uint16 latencyMs) external restricted {
        Bounds.check("offer", id, 1, _lastOffer);
        _unrank(id);
        _offers[id].measuredLatencyMs = latencyMs;
        _rank(id);
        emit LatencyCorrected(id, latencyMs);
    }

    /// @inheritdoc IProviderRegistry
    function slash(address account, uint96 amount, string calldata reason) external restricted {
        Provider storage provider = _providers[account];
        uint256 nextAt = provider.slashedAt + SLASH_INTERVAL;
        if (block.timestamp < nextAt) revert SlashedRecently(nextAt);
        uint256 most = Fees.shareDown(uint256(provider.stake) + provider.unbonding, _settings.slashBps);
        Bounds.check("amount", amount, 1, most);

        uint96 bonded = uint96(Math.min(amount, provider.stake));
        provider.stake -= bonded;
        provider.unbonding -= amount - bonded;
        provider.slashedAt = uint32(block.timestamp);
        _balances[_settings.slashRecipient] += amount;
        emit Slashed(account, amount, reason);
    }

    /// @inheritdoc IProviderRegistry
    function addPool(address pool) external restricted {
        if (pool.code.length == 0) revert UnknownPool(pool);
        if (_markets[pool].number == 0) {
            IRequestQueue queue = INodeAllocator(pool).queue();
            _queues.push(queue);
            Bounds.check("pools", _queues.length, 1, MAX_POOLS);
            _markets[pool].number = uint32(_queues.length);
            // Reverts now, rather than in every `setKeeper`, if the pool belongs to another registry.
            queue.forgetKeeper(address(0));
        }
        emit PoolAdded(pool);
    }

    /// @inheritdoc IProviderRegistry
    function setSettings(Settings calldata settings) external restricted {
        _setSettings(settings);
    }

    /// @inheritdoc IProviderRegistry
    function bestOffer(address pool, Filter calldata filter) external view returns (Deal memory deal) {
        uint32 behind = filter.behind;
        for (uint32 id = _next(_markets[pool], behind); id != 0; (behind, id) = (id, _offers[id].nextBest)) {
            Offer storage offer = _offers[id];
            if (
                block.timestamp < offer.coolsUntil || offer.pricePerHour > filter.maxPricePerHour
                    || offer.slots < filter.minSlots || offer.minSeconds > filter.maxMinSeconds
            ) continue;
            Provider storage provider = _providers[offer.provider];
            if (_mayList(provider) && provider.stake >= (uint256(provider.leases) + 1) * _settings.stakePerNode) {
                return Deal(id, offer.pricePerHour, offer.slots, offer.minSeconds, behind);
            }
        }
    }

    /// @inheritdoc IProviderRegistry
    function rankedOffers(address pool) external view returns (uint32[] memory ids) {
        uint256 count;
        for (uint32 id = _markets[pool].best; id != 0; id = _offers[id].nextBest) {
            ++count;
        }
        ids = new uint32[](count);
        for (uint256 i; i < count; ++i) {
            ids[i] = _next(_markets[pool], i == 0 ? 0 : ids[i - 1]);
        }
    }

    /// @inheritdoc IProviderRegistry
    function getOffer(uint32 id) external view returns (Offer memory) {
        return _offers[id];
    }

    /// @inheritdoc IProviderRegistry
    function providerOf(uint32 id) external view returns (address) {
        return _offers[id].provider;
    }

    /// @inheritdoc IProviderRegistry
    function getProvider(address provider) external view returns (Provider memory) {
        return _providers[provider];
    }

    /// @inheritdoc IProviderRegistry
    function actsFor(address caller, address provider) external view returns (bool) {
        return caller == provider || caller == _providers[provider].keeper;
    }

    /// @inheritdoc IProviderRegistry
    function isPool(address pool) external view returns (bool) {
        return _markets[pool].number != 0;
    }

    /// @inheritdoc IProviderRegistry
    function getSettings() external view returns (Settings memory) {
        return _settings;
    }

    function _setSettings(Settings memory settings) private {
        Bounds.check("unbondingSeconds", settings.unbondingSeconds, 1, 30 days);
        Bounds.check("maxCoolDownSeconds", settings.maxCoolDownSeconds, 1, 30 days);
        Bounds.check("coolDownSeconds", settings.coolDownSeconds, 1, settings.maxCoolDownSeconds);
        Bounds.check("maxOffers", settings.maxOffers, 1, 1024);
        Bounds.check("slashBps", settings.slashBps, 0, Bounds.BPS / 5);
        if (settings.slashRecipient == address(0)) revert ZeroAddress();
        _settings = settings;
        emit SettingsSet(settings);
    }

    /// @dev The offer must be out of the ranking, which this puts it back into.
    function _describe(uint32 id, Listing calldata listing) private {
        Bounds.check("pricePerHour", listing.pricePerHour, 1, type(uint80).max);
        Bounds.check("slots", listing.slots, 1, 1024);
        Bounds.check("capacity", listing.capacity, 1, 1024);
        Bounds.check("minSeconds", listing.minSeconds, 0, 1 days);
        Offer storage offer = _offers[id];
        offer.pricePerHour = listing.pricePerHour;
        offer.slots = listing.slots;
        offer.capacity = listing.capacity;
        offer.latencyMs = listing.latencyMs;
        offer.minSeconds = listing.minSeconds;
        offer.platform = _short("platform bytes", listing.platform);
        offer.gpu = _short("gpu bytes", listing.gpu);
        offer.region = _short("region bytes", listing.region);
        offer.url = _short("url bytes", listing.url);
        _rank(id);
        emit OfferSet(id, msg.sender, offer.pool, listing);
    }

    function _withdrawOffer(uint32 id) private {
        Offer storage offer = _offers[id];
        _unrank(id);
        offer.capacity = 0;
        --_markets[offer.pool].offers;
        --_providers[offer.provider].offers;
        emit OfferWithdrawn(id);
    }

    function _rank(uint32 id) private {
        Offer storage offer = _offers[id];
        if (offer.leases < offer.capacity) (offer.nextBest,) = _link(_markets[offer.pool], id, offer);
    }

    function _unrank(uint32 id) private {
        Offer storage offer = _offers[id];
        if (offer.leases < offer.capacity) _unlink(_markets[offer.pool], id, 0);
    }

    /// @return worse What the caller must store as the offer's `nextBest`.
    /// @return passed How many offers are better.
    function _link(Market storage market, uint32 id, Offer storage offer)
        private
        returns (uint32 worse, uint256 passed)
    {
        uint256 rank = _rankOf(id, offer);
        uint32 better;
        worse = market.best;
        for (; worse != 0; ++passed) {
            Offer storage other = _offers[worse];
            if (_rankOf(worse, other) > rank) break;
            (better, worse) = (worse, other.nextBest);
        }
        _follow(market, better, id);
    }

    /// @dev The offer must be in the ranking, somewhere behind `better`.
    function _unlink(Market storage market, uint32 id, uint32 better) private {
        for (uint32 other = _next(market, better); other != id; other = _offers[other].nextBest) {
            better = other;
        }
        _follow(market, better, _offers[id].nextBest);
    }

    function _follow(Market storage market, uint32 better, uint32 id) private {
        if (better == 0) market.best = id;
        else _offers[better].nextBest = id;
    }

    function _next(Market storage market, uint32 better) private view returns (uint32) {
        return better == 0 ? market.best : _offers[better].nextBest;
    }

    /// @dev The first shift keeps prices of a few token units apart after the division. The id breaks ties.
    function _rankOf(uint32 id, Offer storage offer) private view returns (uint256) {
        (uint256 price, uint256 slots) = (offer.pricePerHour, offer.slots);
        (uint256 claimed, uint256 measured) = (offer.latencyMs, offer.measuredLatencyMs);
        // An 80-bit price times a 17-bit factor leaves room for both shifts.
        unchecked {
            return (price * (1000 + (measured == 0 ? claimed : measured)) << 32) / slots << 32 | id;
        }
    }

    function _requireStake(Provider storage provider, uint256 extra) private view {
        uint256 needed = Math.max(provider.leases, provider.offers) * _settings.stakePerNode + extra;
        if (provider.stake < needed) revert StakeTooLow(needed, provider.stake);
    }

    function _requireOwnOffer(uint32 id) private view {
        if (_offers[id].provider != msg.sender || _offers[id].capacity == 0) revert NotYourOffer(id);
    }

    function _offerOfPool(uint32 id)
        private
        view
        returns (Offer storage offer, Market storage market, address provider)
    {
        (offer, market) = (_offers[id], _markets[msg.sender]);
        provider = offer.provider;
        uint32 number = offer.poolNumber;
        if (number != market.number || number == 0) revert NotYourOffer(id);
    }

    function _mayList(Provider storage provider) private view returns (bool) {
        return provider.approved || (_settings.openListing && !provider.banned);
    }

    function _short(bytes32 name, string calldata text) private pure returns (string calldata) {
        Bounds.check(name, bytes(text).length, 0, MAX_TEXT_BYTES);
        return text;
    }
}
