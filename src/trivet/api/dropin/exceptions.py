"""ONNX Runtime's exception classes, and errors that are both one of them and one of ours."""

from __future__ import annotations

from trivet.errors import Error, InputError, ModelError, ResourceError, UnsupportedError
from trivet.frontends.contents import Unparsable, Unreadable


class Fail(Error): ...


class InvalidArgument(Error): ...


class NoSuchFile(Error): ...


class NoModel(Error): ...


class EngineError(Error): ...


class RuntimeException(Error): ...


class InvalidProtobuf(Error): ...


class ModelLoaded(Error): ...


class NotImplemented(Error): ...


class InvalidGraph(Error): ...


class EPFail(Error): ...


class ModelLoadCanceled(Error): ...


class ModelRequiresCompilation(Error): ...


class NotFound(Error): ...


class DeviceReset(Error): ...


# Where ONNX Runtime's choice of class depends on the operator, ours is all that it might choose.


class WrongInput(InputError, InvalidArgument, Fail, RuntimeException): ...


class MissingInput(InputError, InvalidArgument, ValueError): ...


class WrongBinding(InputError, InvalidArgument, RuntimeError): ...


class MissingModel(ModelError, NoSuchFile): ...


class DamagedModel(ModelError, InvalidProtobuf): ...


class InvalidModel(ModelError, InvalidGraph, Fail): ...


class Unsupported(UnsupportedError, NotImplemented, InvalidGraph, Fail): ...


class Stopped(ResourceError, Fail, RuntimeException): ...


def translated(error: Error) -> Error:
    kinds: dict[type[Error], type[Error]] = {
        Unreadable: MissingModel,
        Unparsable: DamagedModel,
        ModelError: InvalidModel,
        UnsupportedError: Unsupported,
        InputError: WrongInput,
        ResourceError: Stopped,
    }
    return next((kinds[kind] for kind in type(error).__mro__ if kind in kinds), Fail)(str(error))
