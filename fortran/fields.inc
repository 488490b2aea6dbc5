! The body of a module with a network's calls that take arrays of ELEMENT, of any rank. Only their addresses
! and extents are used, so they may be on the GPU.
    use sherd_fortran_base
    use sherd_fortran_networks, only: batch, measure, check_like, is_refused
    implicit none
    private
    public :: sherd_net_train, sherd_net_evaluate, sherd_net_predict, sherd_net_backward, sherd_net_fit_scales, &
              sherd_net_fit_weighted_scales, sherd_net_predict_alone, sherd_net_adjoint_alone, sherd_net_jacobian_alone

    interface sherd_net_train
        module procedure train
    end interface
    interface sherd_net_evaluate
        module procedure evaluate
    end interface
    interface sherd_net_predict
        module procedure predict
    end interface
    interface sherd_net_backward
        module procedure backward
    end interface
    interface sherd_net_fit_scales
        module procedure fit_scales
    end interface
    interface sherd_net_fit_weighted_scales
        module procedure fit_weighted_scales
    end interface
    interface sherd_net_predict_alone
        module procedure predict_alone
    end interface
    interface sherd_net_adjoint_alone
        module procedure adjoint_alone
    end interface
    interface sherd_net_jacobian_alone
        module procedure jacobian_alone
    end interface
contains
#include "packing.inc"

    ! Of the inputs, and an array that is shaped like the outputs.
    type(batch) function measure_pair(net, inputs, what, others) result(b)
        type(sherd_net), intent(in) :: net
        ELEMENT, intent(in) :: inputs(..), others(..)
        character(*), intent(in) :: what
        b = measure(net, inputs)
        call check_like(b%status, what, b%output_shape(:b%output_ndim), others)
    end function

    subroutine find_loss(pass, net, inputs, targets, weights, loss, ierr)
        procedure(c_sherd_net_train) :: pass
        type(sherd_net), intent(in) :: net
        ELEMENT, intent(in), target :: inputs(..), targets(..)
        ELEMENT, intent(in), target, optional :: weights(..)
        real(c_double), intent(out), optional :: loss
        integer, intent(out), optional :: ierr
        ELEMENT, allocatable, target :: first(:), second(:), third(:)
        type(batch) :: b
        real(c_double) :: mean
        b = measure_pair(net, inputs, "targets", targets)
        call check_like(b%status, "weights", b%output_shape(:b%output_ndim), weights)
        mean = 0
        if (.not. is_refused(net, b, ierr)) &
            call report(pass(net%handle, b%ndim, b%shape, ELEMENT_TYPE, place_of(inputs, first), &
                             place_of(targets, second), place_of(weights, third), mean), ierr)
        if (present(loss)) loss = mean
    end subroutine

    subroutine train(net, inputs, targets, weights, loss, ierr)
        type(sherd_net), intent(in) :: net
        ELEMENT, intent(in), target :: inputs(..), targets(..)
        ELEMENT, intent(in), target, optional :: weights(..)
        real(c_double), intent(out), optional :: loss
        integer, intent(out), optional :: ierr
        call find_loss(c_sherd_net_train, net, inputs, targets, weights, loss, ierr)
    end subroutine

    subroutine evaluate(net, inputs, targets, weights, loss, ierr)
        type(sherd_net), intent(in) :: net
        ELEMENT, intent(in), target :: inputs(..), targets(..)
        ELEMENT, intent(in), target, optional :: weights(..)
        real(c_double), intent(out), optional :: loss
        integer, intent(out), optional :: ierr
        call find_loss(c_sherd_net_evaluate, net, inputs, targets, weights, loss, ierr)
    end subroutine

    subroutine fit_scales(net, inputs, targets, ierr)
        type(sherd_net), intent(in) :: net
        ELEMENT, intent(in), target :: inputs(..), targets(..)
        integer, intent(out), optional :: ierr
        ELEMENT, allocatable, target :: first(:), second(:)
        type(batch) :: b
        b = measure_pair(net, inputs, "targets", targets)
        if (is_refused(net, b, ierr)) return
        call report(c_sherd_net_fit_scales(net%handle, b%ndim, b%shape, ELEMENT_TYPE, place_of(inputs, first), &
                                           place_of(targets, second)), ierr)
    end subroutine

    subroutine fit_weighted_scales(net, inputs, targets, weights, ierr)
        type(sherd_net), intent(in) :: net
        ELEMENT, intent(in), target :: inputs(..), targets(..), weights(..)
        integer, intent(out), optional :: ierr
        ELEMENT, allocatable, target :: first(:), second(:), third(:)
        type(batch) :: b
        b = measure_pair(net, inputs, "targets", targets)
        call check_like(b%status, "weights", b%output_shape(:b%output_ndim), weights)
        if (is_refused(net, b, ierr)) return
        call report(c_sherd_net_fit_weighted_scales(net%handle, b%ndim, b%shape, ELEMENT_TYPE, place_of(inputs, first), &
                                                    place_of(targets, second), place_of(weights, third)), ierr)
    end subroutine

    subroutine predict(net, inputs, outputs, ierr)
        type(sherd_net), intent(in) :: net
        ELEMENT, intent(in), target :: inputs(..)
        ELEMENT, intent(inout), target :: outputs(..)
        integer, intent(out), optional :: ierr
        ELEMENT, allocatable, target :: first(:), second(:)
        type(batch) :: b
        b = measure_pair(net, inputs, "outputs", outputs)
        if (is_refused(net, b, ierr)) return
        call report(c_sherd_net_predict(net%handle, b%ndim, b%shape, ELEMENT_TYPE, place_of(inputs, first), &
                                        place_of(outputs, second)), ierr)
        call put_back(outputs, second)
    end subroutine

    subroutine backward(net, inputs, d_outputs, d_inputs, ierr)
        type(sherd_net), intent(in) :: net
        ELEMENT, intent(in), target :: inputs(..), d_outputs(..)
        ELEMENT, intent(inout), target, optional :: d_inputs(..)
        integer, intent(out), optional :: ierr
        ELEMENT, allocatable, target :: first(:), second(:), third(:)
        type(batch) :: b
        b = measure_pair(net, inputs, "d_outputs", d_outputs)
        call check_like(b%status, "d_inputs", b%shape(:b%ndim), d_inputs)
        if (is_refused(net, b, ierr)) return
        call report(c_sherd_net_backward(net%handle, b%ndim, b%shape, ELEMENT_TYPE, place_of(inputs, first), &
                                         place_of(d_outputs, second), place_of(d_inputs, third)), ierr)
        call put_back(d_inputs, third)
    end subroutine

    subroutine predict_alone(net, inputs, outputs, ierr)
        type(sherd_net), intent(in) :: net
        ELEMENT, intent(in), contiguous, target :: inputs(..)
        ELEMENT, intent(inout), contiguous, target :: outputs(..)
        integer, intent(out), optional :: ierr
        type(batch) :: b
        b = measure_pair(net, inputs, "outputs", outputs)
        if (b%status == 0) b%status = c_sherd_net_predict_alone(net%handle, b%ndim, b%shape, ELEMENT_TYPE, &
                                                                address_of(inputs), address_of(outputs))
        call report(b%status, ierr)
    end subroutine

    subroutine adjoint_alone(net, inputs, d_outputs, d_inputs, ierr)
        type(sherd_net), intent(in) :: net
        ELEMENT, intent(in), contiguous, target :: inputs(..), d_outputs(..)
        ELEMENT, intent(inout), contiguous, target :: d_inputs(..)
        integer, intent(out), optional :: ierr
        type(batch) :: b
        b = measure_pair(net, inputs, "d_outputs", d_outputs)
        call check_like(b%status, "d_inputs", b%shape(:b%ndim), d_inputs)
        if (b%status == 0) &
            b%status = c_sherd_net_adjoint_alone(net%handle, b%ndim, b%shape, ELEMENT_TYPE, address_of(inputs), &
                                                 address_of(d_outputs), address_of(d_inputs))
        call report(b%status, ierr)
    end subroutine

    subroutine jacobian_alone(net, inputs, jacobian, ierr)
        type(sherd_net), intent(in) :: net
        ELEMENT, intent(in), contiguous, target :: inputs(..)
        ELEMENT, intent(inout), contiguous, target :: jacobian(..)
        integer, intent(out), optional :: ierr
        type(batch) :: b
        b = measure(net, inputs)
        if (b%ndim == 2) call check_like(b%status, "derivatives", [b%output_shape(:2), b%shape(2)], jacobian)
        if (b%status == 0) b%status = c_sherd_net_jacobian_alone(net%handle, b%ndim, b%shape, ELEMENT_TYPE, &
                                                                 address_of(inputs), address_of(jacobian))
        call report(b%status, ierr)
    end subroutine
#undef ELEMENT
#undef ELEMENT_TYPE
