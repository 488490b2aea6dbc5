! The body of a module with the MLP's calls that take a batch of ELEMENT, of any rank. A rank with arrays of
! the wrong shape calls sherd_mlp_agree instead, so that the others hear of it.
    use sherd_fortran_base
    use sherd_fortran_models, only: check_batch
    implicit none
    private
    public :: sherd_mlp_train, sherd_mlp_evaluate, sherd_mlp_predict, sherd_mlp_predict_alone, &
              sherd_mlp_fit_scales

    interface sherd_mlp_train
        module procedure train
    end interface
    interface sherd_mlp_evaluate
        module procedure evaluate
    end interface
    interface sherd_mlp_predict
        module procedure predict
    end interface
    interface sherd_mlp_predict_alone
        module procedure predict_alone
    end interface
    interface sherd_mlp_fit_scales
        module procedure fit_scales
    end interface
contains
#include "packing.inc"

    subroutine find_loss(pass, model, inputs, targets, loss, ierr)
        procedure(c_sherd_mlp_train) :: pass
        type(sherd_mlp), intent(in) :: model
        ELEMENT, intent(in), target :: inputs(..), targets(..)
        real(c_double), intent(out), optional :: loss
        integer, intent(out), optional :: ierr
        ELEMENT, allocatable, target :: first(:), second(:)
        integer(c_int64_t) :: samples
        real(c_double) :: mean
        mean = 0
        if (check_batch(model, inputs, targets, samples) == 0) then
            call report(pass(model%handle, samples, ELEMENT_TYPE, place_of(inputs, first), place_of(targets, second), &
                             mean), ierr)
        else
            call report(c_sherd_mlp_agree(model%handle, SHERD_ERR_ARGUMENT), ierr)
        end if
        if (present(loss)) loss = mean
    end subroutine

    subroutine pass_arrays(pass, model, inputs, others, writes, ierr)
        procedure(c_sherd_mlp_predict) :: pass
        type(sherd_mlp), intent(in) :: model
        ELEMENT, target :: inputs(..), others(..)
        logical, intent(in) :: writes
        integer, intent(out), optional :: ierr
        ELEMENT, allocatable, target :: first(:), second(:)
        integer(c_int64_t) :: samples
        if (check_batch(model, inputs, others, samples) == 0) then
            call report(pass(model%handle, samples, ELEMENT_TYPE, place_of(inputs, first), place_of(others, second)), &
                        ierr)
            if (writes) call put_back(others, second)
        else
            call report(c_sherd_mlp_agree(model%handle, SHERD_ERR_ARGUMENT), ierr)
        end if
    end subroutine

    subroutine train(model, inputs, targets, loss, ierr)
        type(sherd_mlp), intent(in) :: model
        ELEMENT, intent(in), target :: inputs(..), targets(..)
        real(c_double), intent(out), optional :: loss
        integer, intent(out), optional :: ierr
        call find_loss(c_sherd_mlp_train, model, inputs, targets, loss, ierr)
    end subroutine

    subroutine evaluate(model, inputs, targets, loss, ierr)
        type(sherd_mlp), intent(in) :: model
        ELEMENT, intent(in), target :: inputs(..), targets(..)
        real(c_double), intent(out), optional :: loss
        integer, intent(out), optional :: ierr
        call find_loss(c_sherd_mlp_evaluate, model, inputs, targets, loss, ierr)
    end subroutine

    subroutine fit_scales(model, inputs, targets, ierr)
        type(sherd_mlp), intent(in) :: model
        ELEMENT, intent(in), target :: inputs(..), targets(..)
        integer, intent(out), optional :: ierr
        call pass_arrays(c_sherd_mlp_fit_scales, model, inputs, targets, .false., ierr)
    end subroutine

    subroutine predict(model, inputs, outputs, ierr)
        type(sherd_mlp), intent(in) :: model
        ELEMENT, intent(in), target :: inputs(..)
        ELEMENT, intent(inout), target :: outputs(..)
        integer, intent(out), optional :: ierr
        call pass_arrays(c_sherd_mlp_predict, model, inputs, outputs, .true., ierr)
    end subroutine

    subroutine predict_alone(model, inputs, outputs, ierr)
        type(sherd_mlp), intent(in) :: model
        ELEMENT, intent(in), contiguous, target :: inputs(..)
        ELEMENT, intent(inout), contiguous, target :: outputs(..)
        integer, intent(out), optional :: ierr
        integer(c_int64_t) :: samples
        integer(c_int) :: status
        status = check_batch(model, inputs, outputs, samples)
        if (status == 0) status = c_sherd_mlp_predict_alone(model%handle, samples, ELEMENT_TYPE, &
                                                            address_of(inputs), address_of(outputs))
        call report(status, ierr)
    end subroutine
#undef ELEMENT
#undef ELEMENT_TYPE
